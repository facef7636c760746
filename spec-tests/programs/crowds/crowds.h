#pragma once

double connect_at_once(int count);
double write_all_to_all(int count);
