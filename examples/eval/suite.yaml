# Short cases for small models. The first two only need copying; the rest need the question understood.
- name: product
  prompt: Calculate 37 * 23.
  expect_tools: [calculate]
  expect_answer: 851
  optimal_steps: 2

- name: venue
  prompt: Read notes.txt. In which city is the meeting?
  files:
    notes.txt: The meeting was moved to Tallinn.
  expect_tools:
    - {name: read_file, arguments: {path: notes.txt}}
  verify: grep -qi tallinn  # the answer is on its standard input
  optimal_steps: 2

- &sum
  name: change
  prompt: I had 914 dollars and spent 377. How many dollars are left?
  expect_answer: 537
  expect_tools: [calculate]
  optimal_steps: 2

- <<: *sum
  name: shares
  prompt: 23 people share 7912 coins equally. How many coins does each get?
  expect_answer: 344

- <<: *sum
  name: guests
  prompt: One hall has 268 guests and the other has 457. How many guests are there in all?
  expect_answer: 725

- <<: *sum
  name: older
  prompt: A bridge was built in 1874. How old was it in 2011?
  expect_answer: 137

- <<: *sum
  name: half
  prompt: What is half of 1846?
  expect_answer: 923

- <<: *sum
  name: stock
  prompt: A shop had 640 pens and sold 183. How many pens remain?
  expect_answer: 457

- <<: *sum
  name: pages
  prompt: A book has 512 pages and I have read 278. How many pages are left?
  expect_answer: 234

- <<: *sum
  name: boxes
  prompt: 1794 eggs are packed in boxes of 6. How many boxes are needed?
  expect_answer: 299

- <<: *sum
  name: trip
  prompt: We drove 386 km on Monday and 259 km on Tuesday. How far did we drive in all?
  expect_answer: 645
