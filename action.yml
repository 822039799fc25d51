name: pytest-quarantine
description: >-
  Give a test job its quarantine rules, keep its records, and run the bot.
  `pytest-quarantine init` prints the lines that use this action.

inputs:
  step:
    description: Use start before the tests, finish after them, and bot in the bot's workflow.
    default: start
  probe:
    description: >-
      With finish, give the bash command that runs your tests. In a scheduled run it is run once
      more, to probe the quarantined tests. That cannot fail the job.
    default: ""
  working-directory:
    description: The folder in which pytest is run.
    default: "."
  token:
    description: The token for the tracker. The tests do not get it.
    default: ${{ github.token }}

# Inputs reach the script only as variables, so that no text of theirs can become a command.
runs:
  using: composite
  steps:
    - if: ${{ inputs.step == 'finish' && inputs.probe != '' && github.event_name == 'schedule' }}
      name: Probe the quarantined tests
      continue-on-error: true
      shell: bash
      run: bash "$GITHUB_ACTION_PATH/action.sh" probe-command
      env:
        QUARANTINE_FOLDER: ${{ inputs.working-directory }}
        QUARANTINE_TOKEN: ${{ inputs.token }}
        QUARANTINE_PROBE: ${{ inputs.probe }}
    - id: main
      if: ${{ inputs.step == 'start' || inputs.step == 'finish' }}
      name: Prepare the tests, or hand on their records
      continue-on-error: true
      shell: bash
      run: bash "$GITHUB_ACTION_PATH/action.sh" "$QUARANTINE_STEP"
      env:
        QUARANTINE_STEP: ${{ inputs.step }}
        QUARANTINE_FOLDER: ${{ inputs.working-directory }}
        QUARANTINE_TOKEN: ${{ inputs.token }}
    - if: ${{ steps.main.outputs.artifact }}
      name: Upload the records
      continue-on-error: true
      uses: actions/upload-artifact@v7
      with:
        name: ${{ steps.main.outputs.artifact }}
        path: ${{ steps.main.outputs.folder }}
        retention-days: 7
    - if: ${{ inputs.step != 'start' && inputs.step != 'finish' }}
      name: Run the bot
      shell: bash
      run: bash "$GITHUB_ACTION_PATH/action.sh" "$QUARANTINE_STEP"
      env:
        QUARANTINE_STEP: ${{ inputs.step }}
        QUARANTINE_FOLDER: ${{ inputs.working-directory }}
        QUARANTINE_TOKEN: ${{ inputs.token }}
