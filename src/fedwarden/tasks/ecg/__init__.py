"""Ten-second ECG strips from WFDB records, in 17 classes."""
