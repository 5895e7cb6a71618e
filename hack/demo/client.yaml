apiVersion: apps/v1
kind: Deployment
metadata:
  name: client
spec:
  selector:
    matchLabels: {app: client}
  template:
    metadata:
      labels: {app: client}
    spec:
      containers:
        - name: client
          image: localhost/loopcar-demo:local
          args: ["-dial", "$(SERVER_SERVICE_HOST):8080", "-streams", "8", "-for", "24h"]
