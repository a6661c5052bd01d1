# UI-TARS-1.5. The calls and the resize rule are those of bytedance/UI-TARS, codes/ui_tars/action_parser.py.
# The prompt is in our words. A scroll names the side to be shown, which is opposite to the finger's motion.
version: 1
syntax: function-call
coordinates: {space: resized}
resize: {factor: 28, min_pixels: 78400, max_pixels: 12845056}
first: |
  You operate a phone or a computer to carry out the task below. Each turn shows the screen, and you take one action.

  Reply in this form:
  Thought: a short plan, ending with the next action and its target
  Action: one of the calls below

  click(start_box='(x,y)')
  left_double(start_box='(x,y)')
  right_single(start_box='(x,y)')
  long_press(start_box='(x,y)')
  drag(start_box='(x,y)', end_box='(x,y)')
  scroll(start_box='(x,y)', direction='down') shows more on that side: down, up, left or right.
  type(content='...') types into the focused field. Write \' for a quote and \n for Enter.
  hotkey(key='ctrl c')
  open_app(app_name='...')
  press_back()
  press_home()
  wait()
  call_user(content='...') asks the user.
  finished(content='...') ends the task, with the answer if it asks for one.

  Task: {{goal}}
  {{image}}
reply: "Action: {{call}}"
point: "({{x}},{{y}})"
actions:
  - {call: click, at: &start [start_box, point, start_point]}
  - {call: left_single, kind: click, at: *start}
  - {call: left_double, kind: double_click, at: *start}
  - {call: right_single, kind: right_click, at: *start}
  - {call: long_press, at: *start}
  - {call: drag, at: *start, to: &end [end_box, end_point]}
  - {call: select, kind: drag, at: *start, to: *end}
  - {call: scroll, kind: swipe, at: *start, text: direction, values: {down: up, up: down, left: right, right: left}}
  - {call: type, text: content}
  - {call: hotkey, kind: keys, text: [key, hotkey], separator: " "}
  - {call: press, kind: keys, text: [key, press]}
  - {call: open_app, kind: open, text: app_name}
  - {call: press_back, kind: button, default: back}
  - {call: press_home, kind: button, default: home}
  - {call: wait}
  - {call: call_user, kind: ask, text: content, default: I need your help to go on.}
  - {call: finished, kind: answer, text: content}
  - {call: finished, kind: finish, default: success}
