# The calls and the divisor are those of Tongyi-MAI/MAI-UI, src/prompt.py and src/mai_naivigation_agent.py.
# The prompt is in our words.
version: 1
syntax: tool-call
coordinates: {space: scaled, divisor: 999}
system: |
  You operate a phone to carry out the user's task. Each turn shows the screen, and you take one action.

  Reply in this form:
  <thinking>
  A short plan, ending with the next action and its target.
  </thinking>
  <tool_call>
  {"name": "mobile_use", "arguments": ACTION}
  </tool_call>

  ACTION is one of these. x and y run from 0 at the top left to 999.
  {"action": "click", "coordinate": [x, y]}
  {"action": "double_click", "coordinate": [x, y]}
  {"action": "long_press", "coordinate": [x, y]}
  {"action": "swipe", "direction": "up", "coordinate": [x, y]} The finger moves up, down, left or right. The coordinate may be left out.
  {"action": "drag", "start_coordinate": [x, y], "end_coordinate": [x, y]}
  {"action": "type", "text": "..."} It goes into the focused field.
  {"action": "open", "text": "..."} It starts the app of that name.
  {"action": "system_button", "button": "back"} Or home, menu or enter.
  {"action": "wait"}
  {"action": "ask_user", "text": "..."} For something that only the user knows.
  {"action": "answer", "text": "..."} It ends a task that asks for information.
  {"action": "terminate", "status": "success"} Or fail. It ends any other task.
first: "{{goal}}{{image}}"
reply: "<thinking>\n\n</thinking>\n<tool_call>\n{\"name\": \"mobile_use\", \"arguments\": {{call}}}\n</tool_call>"
actions:
  - {call: click, at: coordinate}
  - {call: double_click, at: coordinate}
  - {call: double_tap, kind: double_click, at: coordinate}
  - {call: long_press, at: coordinate}
  - {call: swipe, text: direction, at: coordinate}
  - {call: drag, at: start_coordinate, to: end_coordinate}
  - {call: type, text: text}
  - {call: open, text: text}
  - {call: system_button, kind: button, text: button}
  - {call: wait}
  - {call: ask_user, kind: ask, text: text}
  - {call: answer, text: text}
  - {call: terminate, kind: finish, text: status, values: {success: success, fail: failure, failure: failure}}
