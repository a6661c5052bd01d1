# As in ClawGUI's scripts and judge. The prompt is a stand-in, in our words.
version: 1
extends: qwen3vl
model: Qwen/Qwen2.5-VL-7B-Instruct
resize: {factor: 28, min_pixels: 3136, max_pixels: 12845056}
# ClawGUI does not undo the resize. `metric` shows the score with `resized` too.
coordinates: {space: pixels}
benchmarks:
  androidcontrol:
    stand_in: {user: "{{image}}Task: {{instruction}}"}
