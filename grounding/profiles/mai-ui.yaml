# As in MAI-UI's own harness, eval_server.py. The prompt is a stand-in, in our words.
version: 1
model: Tongyi-MAI/MAI-UI-8B
stand_in:
  original: evaluation/grounding/eval_server.py in Tongyi-MAI/MAI-UI
  system: |
    The user describes one element of a screenshot. Work out which it is, and give its position from 0 to 1000.
    Reply in this form:
    <grounding_think>your reasoning</grounding_think>
    <answer>
    {"coordinate": [x,y]}
    </answer>
  user: "{{instruction}}\n{{image}}"
resize: {factor: 32, min_pixels: 1024, max_pixels: 6553600}
coordinates: {space: scaled, divisor: 1000, rounding: none}
read:
  - first: '\[\d+,\d+\]'
refuses: false
sampling: {temperature: 0, max_tokens: 256}
agent: mai-ui
benchmarks:
  androidcontrol:
    coordinates: {divisor: 999}
