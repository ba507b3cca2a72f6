# gcloud iam roles create musterInstanceTemplate --project PROJECT --file instance-template.yaml
title: muster, sets on instance templates
description: Creates, stops and deletes instances.
stage: GA
includedPermissions:
  - compute.disks.create
  - compute.disks.setLabels
  - compute.images.useReadOnly
  - compute.instanceTemplates.useReadOnly
  - compute.instances.create
  - compute.instances.delete
  - compute.instances.setLabels
  - compute.instances.setMetadata
  - compute.instances.setServiceAccount
  - compute.instances.setTags
  - compute.instances.stop
  - compute.subnetworks.use
  - compute.subnetworks.useExternalIp
  - compute.zoneOperations.get
