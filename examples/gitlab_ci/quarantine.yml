# `pytest-quarantine init` wrote this file, and you may edit it. Include it in .gitlab-ci.yml.
variables:
  QUARANTINE_PACKAGE: "pytest-quarantine @ git+https://github.com/acme/pytest-quarantine@main"
  QUARANTINE_FOLDER: "."
.quarantine-command:
  - |
    quarantine() ( # This installs the command, apart from the job's packages, if the job lacks it.
      cd "$CI_PROJECT_DIR/$QUARANTINE_FOLDER" || exit
      if pytest-quarantine ci --help >/dev/null 2>&1; then exec pytest-quarantine ci "$@"; fi
      if command -v uvx >/dev/null; then exec uvx --from "$QUARANTINE_PACKAGE" pytest-quarantine ci "$@"; fi
      venv=$(mktemp -d) && python3 -m venv "$venv" && "$venv/bin/pip" install --quiet "$QUARANTINE_PACKAGE" >&2 &&
        exec "$venv/bin/pytest-quarantine" ci "$@"
    )
.quarantine-start: # If this fails, the tests run without the set-up.
  - !reference [.quarantine-command]
  - eval "$(quarantine start ${QUARANTINE_PROBE:+--probe})"
.quarantine:
  artifacts: {when: always, paths: [.quarantine/records], expire_in: 7 days}
.quarantine-probe:
  variables: {QUARANTINE_PROBE: "true"}
  allow_failure: true
  rules:
    - if: $CI_PIPELINE_SOURCE == "schedule" && $CI_COMMIT_BRANCH == $CI_DEFAULT_BRANCH
quarantine-bot:
  stage: .post
  image: python:3.13
  inherit: {default: [tags]}
  environment: {name: quarantine-bot, action: prepare} # Only this environment gets the bot's token.
  resource_group: quarantine-bot
  allow_failure: true
  rules:
    - if: $CI_COMMIT_BRANCH == $CI_DEFAULT_BRANCH && $CI_PIPELINE_SOURCE =~ /^(push|schedule)$/
      when: always
  script:
    - !reference [.quarantine-command]
    - quarantine bot
