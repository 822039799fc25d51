include: [.gitlab/quarantine.yml] # new
test:
  extends: .quarantine # new
  script:
    - !reference [.quarantine-start] # new
    - cd "$CI_PROJECT_DIR/$QUARANTINE_FOLDER"[[ only_in_subfolder ]]
    - python -m pytest
quarantine-probe: # new
  extends: [test, .quarantine-probe] # new
