"""Benchmarks of evidence kept and of speed, ours and peers'. They use only the public surface."""
