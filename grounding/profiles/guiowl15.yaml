# As in ClawGUI's scripts and judge. The prompt is a stand-in, in our words.
version: 1
extends: qwen3vl
model: mPLUG/GUI-Owl-1.5-8B-Instruct
resize: {factor: 32, min_pixels: 200704, max_pixels: 10035200}
sampling: {temperature: 0.01, top_p: 0.01, top_k: 1}
agent: gui-owl
