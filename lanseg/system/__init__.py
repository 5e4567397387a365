"""What any program needs: files, errors, threads, progress, the hardware, and importing Paddle."""
