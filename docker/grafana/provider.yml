apiVersion: 1
providers:
  - name: bodl
    type: file
    options:
      path: /etc/grafana/dashboards
