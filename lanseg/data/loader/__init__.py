"""From samples to batches: cache, sampler and augmentation."""
