# Qwen3-VL. The calls are those of mobile_use and computer_use in QwenLM/Qwen3-VL, cookbooks/utils/agent_function_call.py,
# with those that GUI-Owl adds, and our own `link` and `warning`. The prompt is in our words.
version: 1
syntax: tool-call
coordinates: {space: scaled, divisor: 1000}
system: |
  You operate a phone, a browser or a desktop to carry out the user's task. Each turn shows the screen, and you take one action.

  # Tools

  <tools>
  {"type": "function", "function": {"name": "mobile_use", "description": "Act on the screen, which is {{width}}x{{height}} with [0, 0] at the top left. Aim at the middle of an element.", "parameters": {"type": "object", "required": ["action"], "properties": {"action": {"type": "string", "enum": ["click", "double_click", "right_click", "long_press", "swipe", "scroll", "hscroll", "type", "key", "system_button", "open", "link", "wait", "interact", "answer", "terminate"]}, "coordinate": {"type": "array", "description": "[x, y] of a click, a long press or a scroll, or where a swipe starts."}, "coordinate2": {"type": "array", "description": "[x, y] where a swipe ends. A swipe also drags."}, "pixels": {"type": "number", "description": "For scroll: above 0 shows what is above, below 0 what is below. For hscroll: above 0 shows what is to the right."}, "text": {"type": "string", "description": "What to type into the focused field, the app to open, the URL of a link, the question to the user for interact, or the final answer."}, "keys": {"type": "array", "description": "For key: the keys to press together."}, "button": {"type": "string", "enum": ["Back", "Home", "Menu", "Enter"]}, "status": {"type": "string", "enum": ["success", "failure"]}, "warning": {"type": "string", "description": "Add it to a click that pays, sends or deletes, and say what will happen."}}}}}
  </tools>

  Say in one line what you will do, and then make exactly one call:
  <tool_call>
  {"name": "mobile_use", "arguments": {"action": ...}}
  </tool_call>

  When the task asks for information, end with answer. Otherwise end with terminate.
first: "Task: {{goal}}\n{{image}}"
reply: "<tool_call>\n{\"name\": \"mobile_use\", \"arguments\": {{call}}}\n</tool_call>"
actions:
  - {call: click, at: coordinate, warning: warning}
  - {call: left_click, kind: click, at: coordinate, warning: warning}
  - {call: double_click, at: coordinate, warning: warning}
  - {call: triple_click, kind: double_click, at: coordinate, warning: warning}
  - {call: right_click, at: coordinate, warning: warning}
  - {call: long_press, at: coordinate, warning: warning}
  - {call: swipe, kind: drag, at: coordinate, to: coordinate2, warning: warning}
  - {call: scroll, kind: swipe, at: coordinate, text: pixels, values: {positive: down, negative: up}}
  - {call: scroll, kind: drag, at: coordinate, to: coordinate2}
  - {call: hscroll, kind: swipe, at: coordinate, text: pixels, values: {positive: left, negative: right}}
  - {call: type, text: text, warning: warning}
  - {call: key, kind: keys, text: [keys, text], separator: list, warning: warning}
  - {call: hotkey, kind: keys, text: keys, warning: warning}
  - {call: system_button, kind: button, text: button, values: {Back: back, Home: home, Menu: menu, Enter: enter}, warning: warning}
  - {call: open, text: text}
  - {call: open_app, kind: open, text: [app_name, text]}
  - {call: open app, kind: open, text: app_name}
  - {call: link, text: text, warning: warning}
  - {call: wait}
  - {call: interact, kind: ask, text: text}
  - {call: call_user, kind: ask, text: text, default: I need your help to go on.}
  - {call: answer, text: text}
  - {call: terminate, kind: finish, text: status, values: {success: success, failure: failure, fail: failure}}
