# As in ClawGUI's scripts and judge. The prompt is a stand-in, in our words.
version: 1
model: Qwen/Qwen3-VL-2B-Instruct
stand_in:
  original: ClawGUI's data files (the dataset johnzqlu/clawgui-eval)
  system: |-
    You point at things on a screen, which is {{width}}x{{height}} with [0, 0] at the top left.

    # Tools

    <tools>
    {"type": "function", "function": {"name": "computer_use", "description": "Click the middle of the element that the user describes. If it is not on the screen, terminate.", "parameters": {"type": "object", "required": ["action"], "properties": {"action": {"type": "string", "enum": ["left_click", "terminate"]}, "coordinate": {"type": "array", "description": "[x, y]"}}}}}
    </tools>

    Reply with exactly one call:
    <tool_call>
    {"name": "computer_use", "arguments": {"action": "left_click", "coordinate": [x, y]}}
    </tool_call>
  user: "{{image}}{{instruction}}"
resize: {factor: 32, min_pixels: 65536, max_pixels: 16777216}
coordinates: {space: scaled, divisor: 1000, rounding: truncate}
read: [tool-call, numbers]
sampling: {temperature: 0, max_tokens: 512}
agent: qwen-vl
