# As in ClawGUI's scripts and judge. The prompt is a stand-in, in our words.
version: 1
model: seed-1.8
stand_in:
  original: clawgui-eval/inference/seed_inferencer.py in ZJU-REAL/ClawGUI
  system: Find the element of the screenshot that the user describes. Think it through, and end with its centre as <point>x y</point>, each from 0 to 1000.
  user: "{{instruction}}{{image}}"
coordinates: {space: scaled, divisor: 1000, rounding: none}
read:
  - last: '<point>\s*\d+(\.\d+)?\s+\d+(\.\d+)?\s*</point>'
  - last: '<point>\s*\d+(\.\d+)?[\s,]+\d+(\.\d+)?\s*</?point>'
sampling: {temperature: 0, max_tokens: 32768}
zoom: {fraction: 0.5}
