apiVersion: v2
name: velocheck
description: Real-time fraud scoring with exact sliding windows on Redis
type: application
version: 0.1.0
appVersion: 0.1.0
