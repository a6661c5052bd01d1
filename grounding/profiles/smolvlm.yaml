# Small enough for a CPU, to try the commands. The model was not trained to ground, and has no prompt for it.
version: 1
model: HuggingFaceTB/SmolVLM-256M-Instruct
user: "{{image}}{{instruction}}\nWhere is it? Answer with x and y, each a number from 0 to 100."
coordinates: {space: scaled, divisor: 100, rounding: none}
read: [numbers]
sampling: {temperature: 0, max_tokens: 24}
processor: {do_image_splitting: false}
