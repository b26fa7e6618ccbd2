name: v2-containers
tasks:
  - name: script
    base:
      repository: reports
      main_file: exec.py
      requirements: true
  - name: image
    for_each: [north]
    custom:
      image: example.com/team/report:1.4
      command: [report]
      args: ["--region", "${{ item }}"]
      secrets: {DB_PASSWORD: warehouse/password}
