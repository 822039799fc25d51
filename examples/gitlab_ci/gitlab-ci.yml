include: [.gitlab/quarantine.yml] # new
test:
  extends: .quarantine # new
  script:
    - !reference [.quarantine-start] # new
    - python -m pytest
quarantine-probe: # new
  extends: [test, .quarantine-probe] # new
