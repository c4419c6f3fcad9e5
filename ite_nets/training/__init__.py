"""The LightningModule and the device-resident batches that feed it."""
