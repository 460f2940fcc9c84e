apiVersion: 1
datasources:
  - name: loadlens
    uid: loadlens
    type: influxdb
    access: proxy
    url: http://127.0.0.1:8086
    jsonData:
      dbName: energy
      httpMode: POST
      # InfluxDB 2.x and 3 answer InfluxQL too. Give them a token:
      # httpHeaderName1: Authorization
    # secureJsonData:
    #   httpHeaderValue1: Token $LOADLENS_INFLUXDB_TOKEN
