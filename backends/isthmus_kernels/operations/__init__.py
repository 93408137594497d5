"""Each fused operation as kernel calls, forward and backward. Every method has its name in `Ops`."""
