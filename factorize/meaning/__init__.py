"""What factors mean: describing each in words, and finding one by its meaning."""
