"""From decoded samples to closed buckets."""
