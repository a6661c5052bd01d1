# As in ClawGUI's scripts and judge. The prompt is a stand-in, in our words.
version: 1
model: inclusionAI/UI-Venus-1.5-8B
stand_in:
  original: ClawGUI's data files (the dataset johnzqlu/clawgui-eval)
  user: "{{image}}Which element is meant? {{instruction}}\nAnswer only with its centre, as [x,y], or with [-1,-1] if it is not there."
resize: {factor: 32, min_pixels: 3136, max_pixels: 12845056}
coordinates: {space: scaled, divisor: 1000, rounding: none}
read: [numbers]
sampling: {temperature: 0, max_tokens: 256}
