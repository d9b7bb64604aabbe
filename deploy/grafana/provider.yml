apiVersion: 1
providers:
  - name: wardcast
    type: file
    options:
      path: /etc/grafana/dashboards
