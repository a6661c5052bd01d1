# As in ClawGUI's scripts and judge. The prompt is a stand-in, in our words.
version: 1
model: inclusionAI/GUI-G2-7B
stand_in:
  original: ClawGUI's data files (the dataset johnzqlu/clawgui-eval)
  user: "{{image}}Which element is meant? {{instruction}}\nAnswer only with its box, as [x1,y1,x2,y2]."
resize: {factor: 28, min_pixels: 78400, max_pixels: 12845056}
coordinates: {space: resized, rounding: none}
read: [numbers]
sampling: {temperature: 0, top_p: 0.001, top_k: 1, max_tokens: 512}
