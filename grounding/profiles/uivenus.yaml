# As in ClawGUI's scripts and judge. The prompt is a stand-in, in our words.
version: 1
extends: guig2
model: inclusionAI/UI-Venus-Ground-7B
resize: {factor: 28, min_pixels: 2000000, max_pixels: 4800000}
