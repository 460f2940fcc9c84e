apiVersion: 1
providers:
  - name: loadlens
    folder: loadlens
    type: file
    options:
      path: /var/lib/grafana/dashboards/loadlens
