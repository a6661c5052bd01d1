# GUI-Owl-1.5 makes Qwen3-VL's calls, after a line that begins with `Action:`. They and the divisor are those of
# X-PLUG/MobileAgent, Mobile-Agent-v3.5/*/run_gui_owl_1_5_for_*.py; the limits are ClawGUI's. The prompt is in our words.
version: 1
extends: qwen-vl
resize: {factor: 32, min_pixels: 200704, max_pixels: 10035200}
first: "Task: {{goal}}\n\nBegin each reply with `Action:` and a short order, and then make the call.\n{{image}}"
