# This pipeline runs the tests in shards, probes the quarantined tests every night, and runs the
# bot. Copy it to .gitlab-ci.yml. Add pytest-quarantine (by its git URL) and pytest-split to
# requirements-test.txt. Then create a nightly pipeline schedule, and two masked variables:
#   GITLAB_TOKEN          A project access token with the role Reporter and the scope read_api.
#   QUARANTINE_BOT_TOKEN  A project access token with the role Developer and the scope api.
#                         Mark this variable as protected.
# On GitLab.com, project access tokens need Premium or Ultimate. Without those, use the personal
# access tokens of accounts that have these roles.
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
      # A merge request from a fork runs in the fork, but the issues are in the target project.
      # The fork lacks your token, so list the authors of your issues in quarantine_trusted_authors.
      variables:
        TRACKER: gitlab:$CI_MERGE_REQUEST_PROJECT_PATH?label=quarantine
    - if: $CI_COMMIT_BRANCH == $CI_DEFAULT_BRANCH

# This job reads the rules from the tracker once, so that every shard gets the same rules.
# After you open or close an issue, run this job again before you retry a test job.
# If the tracker is down, we write an empty list, so every test runs and can fail the build.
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

# Run this job on the same platforms as `test`. A skipped test can be released only on the
# platforms where it has been probed.
probe:
  stage: test
  rules:
    - if: $CI_PIPELINE_SOURCE == "schedule"
  script:
    - python -m pytest --quarantine=pinned.json --quarantine-record=records --quarantine-probe=50
  artifacts:
    when: always
    paths: [records]

# This job loads the records into the history, and then runs the bot. It fails when a rule hides a
# likely regression.
bot:
  stage: bot
  rules:
    - if: $CI_COMMIT_BRANCH == $CI_DEFAULT_BRANCH
      when: always
  # These jobs must not overlap, because each starts from the history that the previous job saved.
  # Your runners must share their cache. If they do not, set PYTEST_QUARANTINE_HISTORY to a
  # postgresql:// URL.
  resource_group: quarantine-bot
  cache:
    key: quarantine-history
    paths: [.quarantine]
    when: always
  script:
    - mkdir -p records && pytest-quarantine ingest records
    - GITLAB_TOKEN="$QUARANTINE_BOT_TOKEN" pytest-quarantine sync "$TRACKER" --apply
