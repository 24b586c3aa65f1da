<?php
// Usage: php scenes.php SCENE SECONDS. It spins, and tells from PHP's own frames where it did.

declare(strict_types=1);

function clock(): float
{
    $used = getrusage();
    return $used['ru_utime.tv_sec'] + $used['ru_stime.tv_sec']
        + ($used['ru_utime.tv_usec'] + $used['ru_stime.tv_usec']) / 1e6;
}

/** The clock also runs while a hypervisor holds the CPU back, so a long lap counts as an ordinary one. */
function lap(float &$last): float
{
    [$before, $last] = [$last, clock()];
    return $last - $before > 0.01 ? 0.001 : $last - $before;
}

/** Each entry of a trace has a function, and the place in its caller. */
function callers(): string
{
    $trace = array_slice(debug_backtrace(DEBUG_BACKTRACE_IGNORE_ARGS), 1);
    $frames = [];
    foreach ($trace as $index => $call) {
        $caller = $trace[$index + 1] ?? ['function' => '{main}'];
        $hasClass = isset($caller['class']) && !str_starts_with($caller['function'], '{closure:');
        $name = ($hasClass ? strtok($caller['class'], "\0") . '::' : '') . $caller['function'];
        // A fiber's stack is its own.
        if (str_starts_with($name, 'Fiber::')) {
            break;
        }
        $frames[] = sprintf('%s@%s:%d', $name === 'eval' ? '{main}' : $name, $call['file'] ?? '', $call['line'] ?? 0);
    }
    return implode(';', array_reverse($frames));
}

function burn(float $seconds): int
{
    echo "burned $seconds " . callers() . "\n";
    [$last, $text] = [clock(), str_repeat('spin', 4000)];
    while (($seconds -= lap($last)) > 0 && crc32($text));
    return 0;
}

class Cart
{
    public static function total(float $seconds): void
    {
        (new Cart())->price($seconds);
    }

    public function price(float $seconds): void
    {
        $ring = function () use ($seconds): void {
            burn($seconds);
        };
        $ring();
    }
}

function plain(float $seconds): void
{
    Cart::total($seconds / 2);
    (new class {
        public function run(float $seconds): void
        {
            burn($seconds);
        }
    })->run($seconds / 2);
}

function deep(float $seconds, int $depth = 900): void
{
    $depth === 0 ? burn($seconds) : deep($seconds, $depth - 1);
}

function callback(float $seconds): void
{
    array_map(fn (float $part): int => burn($part), [$seconds]);
}

function forked(float $seconds): void
{
    foreach ([1, 2] as $_) {
        if (pcntl_fork() === 0) {
            exit(burn($seconds / 2));
        }
    }
    while (pcntl_wait($status) > 0);
}

function inner(float $seconds): Generator
{
    yield 1;
    yield burn($seconds);
}

function middle(float $seconds): Generator
{
    yield from inner($seconds);
}

function outer(float $seconds): Generator
{
    yield burn($seconds);
    yield from middle($seconds);
}

function generators(float $seconds): void
{
    foreach (outer($seconds / 2) as $_);
}

function fibers(float $seconds): void
{
    $fiber = new Fiber(function () use ($seconds): void {
        Fiber::suspend();
        burn($seconds);
    });
    $fiber->start();
    $fiber->resume();
}

function reused(float $seconds): void
{
    for ($number = 0; $number < 100; $number++) {
        eval(str_repeat("\n", $number) . 'burn($seconds / 100);');
    }
}

function once(float $seconds): void
{
    burn($seconds);
}

function stuck(float $seconds): void { echo "stuck\n"; sleep((int) $seconds); }

function hung(float $seconds): void
{
    stuck($seconds);
}

// Short calls, so that samples fall where frames are linked.
function left_leaf(int $number): int { return $number % 7 + 1; }
function left(int $number): int { return left_leaf($number) + left_leaf(1); }
function right_leaf(int $number): int { return $number % 5 * 2; }
function right(int $number): array { return array_map('right_leaf', [$number, 1]); }
function round_(int $number): bool { return left($number) && right($number); }

function busy(float $seconds): void
{
    for ($stop = clock() + $seconds; clock() < $stop;) {
        for ($count = 0; $count < 2000; $count++) {
            round_($count);
        }
    }
}

[, $scene, $seconds] = $argv ?? ['', $_GET['scene'], $_GET['seconds']];
$scene((float) $seconds);
