# MAI-UI as in ClawGUI's scripts and judge. `mai-ui` follows its authors. The prompt is a stand-in, in our words.
version: 1
extends: mai-ui
stand_in:
  original: ClawGUI's data files (the dataset johnzqlu/clawgui-eval)
  user: "{{instruction}}{{image}}"
resize: {factor: 32, min_pixels: 65536, max_pixels: 16777216}
coordinates: {rounding: truncate}
read: [answer, numbers]
refuses: true
sampling: {max_tokens: 512}
benchmarks:
  osworld-g:
    coordinates: {divisor: 999}
