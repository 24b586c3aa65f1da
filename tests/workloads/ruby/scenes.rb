# frozen_string_literal: true

# Usage: ruby scenes.rb SCENE SECONDS. It spins, and tells from Ruby's own frames where it did.
require 'stringio'

SECONDS = Float(ARGV[1])
SPENT = Hash.new(0)

def clock = Process.clock_gettime(Process::CLOCK_THREAD_CPUTIME_ID)

# The clock also runs while a hypervisor holds the CPU back, so a long lap counts as an ordinary one.
def lap
  before = Thread.current[:last]
  took = (Thread.current[:last] = clock) - before
  took > 0.01 ? 0.001 : took
end

def burn(seconds)
  SPENT[caller_locations.reverse.map { |at| "#{at.label}@#{at.absolute_path || at.path}:#{at.lineno}" }] += seconds
  Thread.current[:last] = clock
  ('spin' * 4000).sum while (seconds -= lap).positive?
end

# Each line is one write, since processes share the file.
def report
  SPENT.each { |stack, seconds| $stdout.syswrite("burned #{seconds} #{stack.join(';')}\n") }
  SPENT.clear
end

module Shop
  # Ruby 3.1 and 3.2 keep this class's name behind its other variables.
  Till = Class.new do
    @secret = 'Secret'
    def ring = burn(SECONDS / 2)
  end

  module Priced
    def price
      'a' =~ /a/
      [1].each do
        Till.new.ring
      end
    end
  end

  class Cart
    include Priced

    def self.total = new.price
  end
end

def plain
  Shop::Cart.total
  # Its line is far into its table.
  eval("def long\n#{"  ARGV.size\n" * 400}  burn(SECONDS / 2)\nend", binding, '/long.rb', 1)
  long
end

def deep(depth = 900) = depth.zero? ? burn(SECONDS) : deep(depth - 1)

def callback = StringIO.new('one line').each_line { burn(SECONDS) }

def forked
  2.times do
    fork do
      burn(SECONDS / 2)
      report
    end
  end
  Process.waitall
end

def threads = Array.new(2) { Thread.new { burn(SECONDS / 2) } }.each(&:join)

def fibers
  Fiber.new { burn(SECONDS / 2) }.resume
  Enumerator.new { |items| items << burn(SECONDS / 2) }.next
end

def reused
  100.times do |number|
    Class.new { class_eval("def made#{number} = burn(SECONDS / 100)", '/made.rb', number + 1) }.new.send("made#{number}")
    GC.start if (number % 10).zero?
  end
end

def once = burn(SECONDS)

def stuck = $stdout.syswrite("stuck\n") && sleep(SECONDS)

def hung = Thread.new { stuck }.join

# Short calls, so that samples fall where frames are linked.
def left_leaf(number) = number + 1
def left(number) = left_leaf(number) + left_leaf(1)
def right_leaf(number) = number * 2
def right(number) = [number, 1].each { |item| right_leaf(item) }
def round(number) = left(number) && right(number)

def busy
  stop = clock + SECONDS
  while clock < stop
    count = 0
    round(count) while (count += 1) < 2000
  end
end

send(ARGV[0])
report
