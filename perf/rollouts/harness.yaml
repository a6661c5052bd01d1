command: /opt/harness/light-client {{url}} {{key}}
folder: client
