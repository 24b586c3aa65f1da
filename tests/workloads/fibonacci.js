// Spends a second of CPU time in fibonacci, called from spend.
function fibonacci(n) {
  return n < 2 ? n : fibonacci(n - 1) + fibonacci(n - 2);
}

function spend(microseconds) {
  const end = process.cpuUsage().user + microseconds;
  while (process.cpuUsage().user < end) fibonacci(25);
}

spend(1e6);
