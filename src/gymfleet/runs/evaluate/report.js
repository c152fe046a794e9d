// Fills in the list of episodes, and keeps the videos of one episode together.
const data = JSON.parse(document.getElementById("episode-data").textContent);
const form = document.getElementById("filter").elements;
const PAGE = 50;
let shown = PAGE;

// A row is [index, task, start, seed, instruction, ...plays], and a play is [success, return, length, fault].
const outcomes = {
  all: () => true,
  disagree: (plays, all) => all.some((play) => play[0] === 1) && plays.some((play) => play[0] === 0),
  failed: (plays) => plays.some((play) => play[0] === 0),
  succeeded: (plays) => plays.length > 0 && plays.every((play) => play[0] === 1),
  faulted: (plays) => plays.some((play) => play[3]),
};

function matches(row) {
  const all = row.slice(5).filter(Boolean);
  const plays = form.policy.value === "" ? all : [row[5 + Number(form.policy.value)]].filter(Boolean);
  return (form.task.value === "" || row[1] === Number(form.task.value)) && outcomes[form.outcome.value](plays, all);
}

function addPlay(cell, play) {
  if (!play) return;
  const [success, total, length, fault] = play;
  const mark = fault ? `fault (${fault})` : ["✗", "✓"][success] ?? "";
  cell.className = fault || success === 0 ? "bad" : success ? "good" : "";
  cell.textContent = `${mark} ${total} in ${length}`;
}

function draw() {
  const rows = data.rows.filter(matches);
  const body = document.createElement("tbody");
  for (const [index, task, start, seed, instruction, ...plays] of rows.slice(0, shown)) {
    const line = body.insertRow();
    const first = line.insertCell();
    first.textContent = data.tasks[task] === null ? index : `${index} ${data.tasks[task]}`;
    if (instruction !== null) {
      first.appendChild(document.createElement("small")).textContent = data.instructions[instruction];
    }
    if (data.numbered) line.insertCell().textContent = start;
    line.insertCell().textContent = seed;
    plays.forEach((play) => addPlay(line.insertCell(), play));
  }
  document.querySelector("#episodes tbody").replaceWith(body);
  form.count.value = `${rows.length.toLocaleString("en")} of ${data.rows.length.toLocaleString("en")} episodes`;
  document.getElementById("more").hidden = rows.length <= shown;
}

document.getElementById("filter").addEventListener("change", () => {
  shown = PAGE;
  draw();
});
document.getElementById("more").addEventListener("click", () => {
  shown *= 4;
  draw();
});
draw();

for (const button of document.querySelectorAll(".pick button")) {
  button.addEventListener("click", () => {
    for (const video of button.closest(".pick").querySelectorAll("video")) {
      video.loop = false;
      video.currentTime = 0;
      video.play();
    }
  });
}
