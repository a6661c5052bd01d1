# Qwen2.5-VL makes the same calls as Qwen3-VL, in the pixels of the resized screenshot.
version: 1
extends: qwen-vl
coordinates: {space: resized}
resize: {factor: 28, min_pixels: 3136, max_pixels: 12845056}
