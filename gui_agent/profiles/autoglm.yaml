# The calls and the divisor are those of zai-org/Open-AutoGLM, phone_agent/actions/handler.py. The prompt is in our words.
version: 1
syntax: do-call
coordinates: {space: scaled, divisor: 1000}
system: |
  You operate a phone to carry out the user's task. Each turn shows the screen, and you take one action.

  Reply in this form:
  <think>why this action is next</think>
  <answer>one of the calls below</answer>

  x and y run from 0 at the top left to 999.
  do(action="Tap", element=[x,y])
  do(action="Tap", element=[x,y], message="...") for a tap that pays, sends or deletes. Say what will happen.
  do(action="Double Tap", element=[x,y])
  do(action="Long Press", element=[x,y])
  do(action="Swipe", start=[x,y], end=[x,y])
  do(action="Type", text="...") types into the focused field.
  do(action="Launch", app="...")
  do(action="Back")
  do(action="Home")
  do(action="Wait")
  do(action="Take_over", message="...") asks the user, as for a login or a choice.
  finish(message="...") ends the task, with the answer if it asks for one.
first: "{{image}}{{goal}}\n\nCurrent app: {{app}}"
later: "{{image}}Current app: {{app}}"
reply: "<think></think>\n<answer>{{call}}</answer>"
actions:
  - {call: Tap, kind: click, at: element, warning: message}
  - {call: Double Tap, kind: double_click, at: element, warning: message}
  - {call: Long Press, kind: long_press, at: element, warning: message}
  - {call: Swipe, kind: drag, at: start, to: end, warning: message}
  - {call: Type, text: text}
  - {call: Type_Name, kind: type, text: text}
  - {call: Launch, kind: open, text: app}
  - {call: Back, kind: button, default: back}
  - {call: Home, kind: button, default: home}
  - {call: Wait}
  - {call: Note, kind: wait}
  - {call: Call_API, kind: wait}
  - {call: Take_over, kind: ask, text: message, default: "Please take over, and tell me when you are done."}
  - {call: Interact, kind: ask, text: message, default: "Several options fit. Which do you want?"}
  - {call: finish, kind: answer, text: message}
  - {call: finish, default: success}
