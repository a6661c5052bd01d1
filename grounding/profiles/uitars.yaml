# As in ClawGUI's scripts and judge. The prompt is a stand-in, in our words.
version: 1
model: ByteDance-Seed/UI-TARS-1.5-7B
stand_in:
  original: ClawGUI's data files (the dataset johnzqlu/clawgui-eval)
  user: |-
    {{image}}Click the element that is described below. Reply with one line in this form:
    Action: click(point='<point>x y</point>')

    {{instruction}}
resize: {factor: 28, min_pixels: 78400, max_pixels: 12845056}
coordinates: {space: resized, rounding: truncate}
read:
  - first: '<point>\d+\s+\d+</point>'
  - first: '\(\d+,\s*\d+\)'
refuses: false
sampling: {temperature: 0, top_k: 1, max_tokens: 512}
agent: ui-tars
