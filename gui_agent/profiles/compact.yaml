# For a small model on a CPU, which learns the syntax by fine-tuning. Every token costs, so nothing explains it.
version: 1
syntax: words
coordinates: {space: grid, divisor: 10}
first: "{{image}}{{goal}}"
later: "{{image}}"
warning: No change.
actions:
  - {call: click, at: point}
  - {call: double, kind: double_click, at: point}
  - {call: right, kind: right_click, at: point}
  - {call: hold, kind: long_press, at: point}
  - {call: drag, at: point, to: point2}
  - {call: swipe, text: word, at: point}
  - {call: type, text: text}
  - {call: keys, text: text}
  - {call: back, kind: button, default: back}
  - {call: home, kind: button, default: home}
  - {call: menu, kind: button, default: menu}
  - {call: enter, kind: button, default: enter}
  - {call: open, text: text}
  - {call: link, text: text}
  - {call: wait}
  - {call: ask, text: text}
  - {call: answer, text: text}
  - {call: finish, default: success}
  - {call: fail, kind: finish, default: failure}
