"""The probe runs inside each real process of the target, and reports what it does. It is the same on every device."""
