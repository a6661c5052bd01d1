# As in ClawGUI's scripts and judge. The prompt is a stand-in, in our words.
version: 1
model: gemini-3-pro-preview
stand_in:
  original: clawgui-eval/inference/gemini_inferencer.py in ZJU-REAL/ClawGUI
  system: Find the element of the screenshot that the user describes. Think it through, and end with its centre as (x,y), each from 0 to 1000.
  user: "{{instruction}}{{image}}"
coordinates: {space: scaled, divisor: 1000, rounding: none}
read:
  - last: '\(\s*\d+(\.\d+)?\s*,\s*\d+(\.\d+)?\s*\)'
  - last: '\d+(\.\d+)?\s*,\s*\d+(\.\d+)?'
sampling: {temperature: 0, max_tokens: 32768}
zoom: {fraction: 0.25, width: 1920, height: 1080}
