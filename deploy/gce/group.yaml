# gcloud iam roles create musterGroup --project PROJECT --file group.yaml
title: muster, managed instance groups
description: Resizes groups, stops and deletes their instances, and pauses their autoscalers.
stage: GA
includedPermissions:
  - compute.autoscalers.update
  - compute.instanceGroupManagers.update
  - compute.instanceGroupManagers.use
  - compute.instances.stop
  - compute.regionOperations.get
  - compute.zoneOperations.get
