# Short cases that a small model can pass. compare.sh runs them on two models.
- name: product
  prompt: Calculate 37 * 23.
  expect_tools: [calculate]
  expect_answer: 851
  optimal_steps: 2

- name: difference
  prompt: Calculate 9143 - 8377.
  expect_tools: [calculate]
  expect_answer: 766
  optimal_steps: 2

- name: quotient
  prompt: Calculate 7912 / 23.
  expect_tools: [calculate]
  expect_answer: 344
  optimal_steps: 2

- name: door code
  prompt: Read door.txt. What is the door code?
  files:
    door.txt: The door code is 7391.
  expect_tools:
    - {name: read_file, arguments: {path: door.txt}}
  expect_answer: 7391
  optimal_steps: 2

- name: amount due
  prompt: Read bill.txt. What is the amount due?
  files:
    bill.txt: |
      Water, March
      Amount due: 48.15
  expect_tools:
    - {name: read_file, arguments: {path: bill.txt}}
  expect_answer: 48.15
  optimal_steps: 2

- name: venue
  prompt: Read notes.txt. In which city is the meeting?
  files:
    notes.txt: The meeting was moved to Tallinn.
  expect_tools:
    - {name: read_file, arguments: {path: notes.txt}}
  verify: grep -qi tallinn  # the answer is on its standard input
  optimal_steps: 2
