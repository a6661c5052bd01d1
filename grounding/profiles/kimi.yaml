# As in ClawGUI's scripts and judge. The prompt is a stand-in, in our words.
version: 1
extends: gemini
model: kimi-k2.5
stand_in:
  original: clawgui-eval/inference/kimi_inferencer.py in ZJU-REAL/ClawGUI
zoom: {fraction: 0}
