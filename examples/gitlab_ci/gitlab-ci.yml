# For .gitlab-ci.yml. Put pytest-quarantine, by its git URL, and pytest-split in
# requirements-test.txt. Add a nightly pipeline schedule, and two masked variables:
#   GITLAB_TOKEN          a project access token: role Reporter, scope read_api
#   QUARANTINE_BOT_TOKEN  another: role Developer, scope api. Make this one protected.
stages: [list, test, bot]

default:
  image: python:3.12
  before_script:
    - pip install -r requirements-test.txt

variables:
  TRACKER: gitlab:$CI_PROJECT_PATH?label=quarantine

workflow:
  rules:
    - if: $CI_PIPELINE_SOURCE == "merge_request_event"
    - if: $CI_COMMIT_BRANCH == $CI_DEFAULT_BRANCH

# One request to the tracker, and the same rules for every shard.
# If the tracker is down, the list is empty: every test runs and counts.
list:
  stage: list
  script:
    - >-
      pytest-quarantine export "$TRACKER" -o pinned.json ||
      echo '{"version": 1, "rules": []}' > pinned.json
  artifacts:
    paths: [pinned.json]

test:
  stage: test
  rules:
    - if: $CI_PIPELINE_SOURCE != "schedule"
  parallel: 4
  script:
    - >-
      python -m pytest --splits "$CI_NODE_TOTAL" --group "$CI_NODE_INDEX"
      --quarantine=pinned.json --quarantine-record=records
      --quarantine-reruns=2 --quarantine-fresh-reruns=2 --quarantine-survive-crashes
  artifacts:
    when: always
    paths: [records]

# Give it the same platforms as `test`: a rule is released only where it has been probed.
probe:
  stage: test
  rules:
    - if: $CI_PIPELINE_SOURCE == "schedule"
  script:
    - python -m pytest --quarantine=pinned.json --quarantine-record=records --quarantine-probe=50
  artifacts:
    when: always
    paths: [records]

# It fails when a quarantine hides a likely regression.
bot:
  stage: bot
  rules:
    - if: $CI_COMMIT_BRANCH == $CI_DEFAULT_BRANCH
      when: always
  # One at a time, since each starts from the history that the last one saved. Runners must share
  # their cache; if yours do not, set PYTEST_QUARANTINE_HISTORY to a postgresql:// URL.
  resource_group: quarantine-bot
  cache:
    key: quarantine-history
    paths: [.quarantine]
    when: always
  script:
    - mkdir -p records && pytest-quarantine ingest records
    - GITLAB_TOKEN="$QUARANTINE_BOT_TOKEN" pytest-quarantine sync "$TRACKER" --apply
