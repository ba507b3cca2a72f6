# gcloud iam roles create musterReadOnly --project PROJECT --file read-only.yaml
title: muster, read-only
description: Needed for every use, and enough for check and sets.
stage: GA
includedPermissions:
  - compute.autoscalers.get
  - compute.instanceGroupManagers.get
  - compute.instanceGroupManagers.list
  - compute.instanceTemplates.get
  - compute.instances.get
  - compute.instances.list
  - compute.regions.get
  - compute.zoneOperations.list
