command: python3 -I -S /opt/harness/agent.py {{prompt}}
folder: agent
env:
  URL: "{{url}}"
  KEY: "{{key}}"
