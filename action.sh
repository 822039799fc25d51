#!/usr/bin/env bash
# Run one step of action.yml. The work is done by `pytest-quarantine ci`, which this script installs
# if the job lacks it. Only the bot's step may fail: a test job can do without every other step.
set -u

# The variable is dropped, so that the probe's tests do not inherit the token.
token=$QUARANTINE_TOKEN
unset QUARANTINE_TOKEN
token_variable=${GITEA_ACTIONS:+GITEA_TOKEN}
action_folder=$(cd "$(dirname "$0")" && pwd)
own_venv=$RUNNER_TEMP/pytest-quarantine-venv

# Set `program` to a pytest-quarantine that has the command `ci`.
find_program() {
    for program in pytest-quarantine "$own_venv"/{bin,Scripts}/pytest-quarantine; do
        "$program" ci --help >/dev/null 2>&1 && return
    done
    return 1
}

# Install this checkout in an environment of its own, so that the tests' packages stay as they are.
install_program() {
    if command -v uv >/dev/null; then
        uv venv --quiet --no-project --python '>=3.10' "$own_venv" &&
            uv pip install --quiet --python "$own_venv" "$action_folder" && return
    fi
    for python in python3 python /usr/bin/python3; do
        if "$python" -c 'import sys; sys.exit(sys.version_info < (3, 10))' 2>/dev/null; then
            "$python" -m venv --clear "$own_venv" || continue
            [ -d "$own_venv/bin" ] && scripts=bin || scripts=Scripts
            "$own_venv/$scripts/python" -m pip install --quiet "$action_folder"
            return
        fi
    done
    echo "pytest-quarantine needs uv, or Python 3.10 or later with the module venv." >&2
    return 1
}

ci() (
    find_program || { (cd "$action_folder" && install_program >&2) && find_program; } || exit
    cd -- "$QUARANTINE_FOLDER" || exit
    export "${token_variable:-GITHUB_TOKEN}=$token"
    "$program" ci "$@"
)

case $1 in
start)
    ci start >/dev/null ||
        echo "::warning::pytest-quarantine could not start. The tests run without its set-up."
    ;;
probe-command)
    variables=$(ci start --probe) && eval "$variables" && cd -- "$QUARANTINE_FOLDER" &&
        bash -eo pipefail -c "$QUARANTINE_PROBE" ||
        echo "::warning::The probe of the quarantined tests did not succeed."
    ;;
finish)
    ci finish || echo "::warning::The bot gets no records from this job. The log says why."
    ;;
bot)
    ci bot
    ;;
*)
    echo "::error::The input step of pytest-quarantine must be start, finish or bot."
    exit 1
    ;;
esac
