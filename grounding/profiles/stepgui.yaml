# As in ClawGUI's scripts and judge. The prompt is a stand-in, in our words.
version: 1
model: stepfun-ai/GELab-Zero-4B-preview
system: You are a helpful assistant.
stand_in:
  original: ClawGUI's data files (the dataset johnzqlu/clawgui-eval)
  user: "{{image}}Where should I click for this? {{instruction}}\nAnswer as point:x,y with numbers from 0 to 999."
resize: {factor: 32, min_pixels: 65536, max_pixels: 16777216}
coordinates: {space: scaled, divisor: 999, rounding: truncate}
read: [two-numbers]
sampling: {temperature: 0.2, top_p: 0.001, top_k: 1, max_tokens: 512}
