<?php
// Usage: php requests.php SOCKET SCRIPT SCENE SECONDS COUNT. Has FPM run the script, and prints its output.

declare(strict_types=1);

const BEGIN = 1;
const END = 3;
const PARAMETERS = 4;
const INPUT = 5;
const OUTPUT = 6;

/** One of FastCGI's. */
function record(int $type, string $content): string
{
    return pack('CCnnxx', 1, $type, 1, strlen($content)) . $content;
}

/** @param array<string, string> $parameters */
function request(string $socket, array $parameters): void
{
    // The server may still be starting.
    for ($tries = 6000; !($server = @stream_socket_client("unix://$socket")) && $tries > 0; $tries--) {
        usleep(10000);
    }
    $pairs = '';
    foreach ($parameters as $name => $value) {
        $pairs .= pack('CN', strlen($name), strlen($value) | 1 << 31) . $name . $value;
    }
    fwrite($server, record(BEGIN, pack('nx6', 1)) . record(PARAMETERS, $pairs) . record(PARAMETERS, '') . record(INPUT, ''));
    do {
        ['type' => $type, 'size' => $size, 'padding' => $padding] = unpack('x/Ctype/x2/nsize/Cpadding', stream_get_contents($server, 8));
        $content = substr(stream_get_contents($server, $size + $padding), 0, $size);
        echo $type === OUTPUT ? $content : '';
    } while ($type !== END);
}

[, $socket, $script, $scene, $seconds, $count] = $argv;
while ($count-- > 0) {
    request($socket, ['REQUEST_METHOD' => 'GET', 'SCRIPT_FILENAME' => $script, 'QUERY_STRING' => "scene=$scene&seconds=$seconds"]);
}
